// One session's execution provider: it claims the nodes of our domain and compiles them in groups.
#pragma once

#include "ep/options.h"

namespace oea::ep {

OrtEp* create_provider(const Options& options, const OrtLogger* session_logger);
void release_provider(OrtEp* provider);

}  // namespace oea::ep
