CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/aplomb

# scripts/setup writes this file, which points at the providers that it installed.
demo test contract record-release screenshots test-backends chaos parity parity-random bench: export TF_CLI_CONFIG_FILE := $(CACHE)/providers.tfrc
test contract test-backends: export AWS_EC2_METADATA_DISABLED := true
parity parity-random: export PATH := $(CACHE)/opentofu-1.11.5/bin:$(PATH)
test screenshots: export OIDC_PROVIDER := $(CACHE)/oidc-provider-8.8.1/node_modules/oidc-provider/lib/index.js
test: export SSHD := $(CACHE)/ssh/bin/sshd
test: export PATH := $(CACHE)/deploy/bin:$(CACHE)/prometheus/usr/bin:$(CACHE)/pgbouncer/usr/sbin:$(CACHE)/gitea-1.25.5/bin:$(CACHE)/opentofu-1.11.5/bin:$(PATH)
test contract: export SCHEMATHESIS := $(CACHE)/schemathesis-4.32.5/bin/schemathesis
test-backends: export PATH := $(CACHE)/deploy/bin:$(CACHE)/backends/bin:$(CACHE)/opentofu-1.11.5/bin:$(CACHE)/azurite-3.37.0/node_modules/.bin:$(CACHE)/moto-5.2.7/bin:$(PATH):$(CACHE)/policy/bin:$(CACHE)/gcp-storage-emulator-2026.7.19/bin
lint: export PATH := $(CACHE)/linters/bin:$(PATH)
bench: export PATH := $(CACHE)/deploy/bin:$(CACHE)/backends/bin:$(CACHE)/opentofu-1.11.5/bin:$(CACHE)/moto-5.2.7/bin:$(PATH)

# See docs/testing.md.
# Tests often wait for a timer, so one more than there are cores keeps those busy.
TEST_THREADS = $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
ONLY =
RECORD = all
SEED = 1
EXPRESSIONS = 10000
GRAPHS = 500
CALLS = 40
FUZZ_SECONDS = 600
FUZZ_TARGETS = parser state msgpack
FAULTS = 200
CASES = 100
FORMAT =

# See docs/performance.md.
BINARY =
SCALE = 1
REPEATS = 3
FLEET_SECONDS = 75
SOAK_SECONDS = 1800

.PHONY: demo test contract record-release screenshots test-backends chaos parity parity-random bench fuzz lint

demo:
	scripts/setup demo
	cargo run --locked -- demo

test:
	scripts/setup test
	cargo test --locked -- --test-threads=$(TEST_THREADS)

contract:
	scripts/setup test
	CONTRACT_ARGUMENTS='--max-examples $(CASES) --seed $(SEED)' cargo test --locked --test it daemon::contract:: -- --show-output

record-release:
	$(if $(and $(BINARY),$(FORMAT)),,$(error give the released BINARY, and the number of its FORMAT))
	scripts/setup test
	RECORD_BINARY='$(abspath $(BINARY))' RECORD_FORMAT=$(FORMAT) cargo test --locked --test it daemon::released::

screenshots:
	scripts/setup test
	mkdir -p target/screenshots
	SCREENSHOTS=target/screenshots cargo test --locked --test it in_a_browser
	cp target/screenshots/stack-wide.png docs/images/stack.png

test-backends:
	scripts/setup backends
	cargo test --locked --features test-backends --test it daemon::backends:: -- --test-threads=1

chaos:
	scripts/setup test
	CHAOS_FAULTS=$(FAULTS) CHAOS_WORLDS=5 CHAOS_SEED=$(SEED) cargo test --locked --test it daemon::chaos:: -- --show-output

parity:
	scripts/setup parity
	PARITY_ONLY='$(ONLY)' PARITY_RECORD=$(RECORD) cargo test --locked --test it parity:: -- --show-output

parity-random:
	scripts/setup parity
	PARITY_ONLY='$(ONLY)' PARITY_SEED=$(SEED) PARITY_EXPRESSIONS=$(EXPRESSIONS) PARITY_GRAPHS=$(GRAPHS) \
		PARITY_CALLS=$(CALLS) cargo test --locked --test it parity::random:: -- --show-output

bench:
	scripts/setup bench
	$(if $(BINARY),,cargo build --locked --release)
	BENCH_BINARY='$(or $(BINARY),$(or $(CARGO_TARGET_DIR),target)/release/aplomb)' BENCH_ONLY='$(ONLY)' \
		BENCH_SCALE=$(SCALE) BENCH_REPEATS=$(REPEATS) BENCH_FLEET_SECONDS=$(FLEET_SECONDS) \
		BENCH_SOAK_SECONDS=$(SOAK_SECONDS) cargo bench --locked --profile dev --bench targets

fuzz:
	fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint:
	scripts/setup lint
	cargo fmt --check --all
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --all-targets --all-features -- -D warnings
	shellcheck scripts/setup fuzz/run .ci/run examples/after-apply/ansible-inventory examples/production/check-plan
	ruff check --no-cache tests/contract
	DENO_NO_UPDATE_CHECK=1 deno lint src/web/assets/app.js tests/sso/provider.mjs
	DENO_NO_UPDATE_CHECK=1 deno check --no-lock --no-config src/web/assets/app.js
