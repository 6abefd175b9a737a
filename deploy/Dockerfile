# Build from the repository's root: see docs/deployment.md. BASE is Debian or Ubuntu, with Python 3.11 to 3.13.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++ make
COPY . /source
RUN python3 -m venv /opt/ort-ascend && /opt/ort-ascend/bin/pip install --no-cache-dir "/source[serve]"

FROM ${BASE} AS installed
COPY --from=build /opt/ort-ascend /opt/ort-ascend
ENV PATH=/opt/ort-ascend/bin:${PATH}
EXPOSE 8080 8081
USER 1000

# For a BASE that holds CANN.
FROM installed AS ascend
ENV CANN_ENV=/usr/local/Ascend/cann/set_env.sh
ENTRYPOINT ["bash", "-c", "source \"$CANN_ENV\" && exec ort-ascend serve --host 0.0.0.0 \"$@\"", "ort-ascend"]

FROM installed AS cpu
ENTRYPOINT ["ort-ascend", "serve", "--host", "0.0.0.0"]
