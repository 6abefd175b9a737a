# The C++ checks, included by the top Makefile.
FUZZ_SECONDS ?= 20

.PHONY: check-native check-kernels check-optimized check-threads check-arm fuzz build-asan

CMAKE := PATH="$(abspath $(BIN)):$$PATH" cmake
CONFIGURE := $(CMAKE) -S . -G Ninja --log-level=WARNING -DOEA_NATIVE_TESTS=ON
SANITIZED := -DOEA_PROVIDER=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++
QEMU := qemu-aarch64 -L /usr/aarch64-linux-gnu

check-native: check-kernels check-optimized fuzz check-threads check-arm

build-asan: $(VENV)/.build-tools
	$(CONFIGURE) -B build/asan $(SANITIZED) -DOEA_FUZZ=ON \
		-DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all"
	$(CMAKE) --build build/asan --target tester fuzz

check-kernels: build-asan
	build/asan/tests/native/tester kernels 96
	build/asan/tests/native/tester allocation 16
	build/asan/tests/native/tester partition

# The sanitizers see the kernels unoptimized, so the code that ships meets the guard pages here.
check-optimized: $(VENV)/.build-tools
	$(CONFIGURE) -B build/optimized -DOEA_PROVIDER=OFF -DOEA_WERROR=ON
	$(CMAKE) --build build/optimized --target tester
	build/optimized/tests/native/tester kernels 256
	build/optimized/tests/native/tester pairing

fuzz: build-asan
	build/asan/tests/native/fuzz -seed=1 -max_total_time=$(FUZZ_SECONDS) -max_len=256 -len_control=0 -verbosity=0 \
		-print_funcs=0 -print_final_stats=1 -artifact_prefix=build/asan/

check-threads: $(VENV)/.build-tools
	$(CONFIGURE) -B build/tsan $(SANITIZED) -DCMAKE_CXX_FLAGS="-gline-tables-only -fsanitize=thread"
	$(CMAKE) --build build/tsan --target tester
	TSAN_OPTIONS=halt_on_error=1 build/tsan/tests/native/tester concurrency 4

# grep shows that each processor ran the kernels that it stands for.
check-arm: $(VENV)/.build-tools
	$(CONFIGURE) -B build/arm -DOEA_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	$(CMAKE) --build build/arm
	$(QEMU) -cpu neoverse-n1 build/arm/tests/native/tester kernels 64 | grep 'neon-dot$$'
	$(QEMU) -cpu max build/arm/tests/native/tester kernels 64 64 | grep 'neon-i8mm$$'
