# scripts/setup writes this file, which points at the providers that it installed.
demo test: export TF_CLI_CONFIG_FILE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/aplomb/providers.tfrc
test: export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test lint

demo:
	scripts/setup demo
	cargo run --locked -- demo

test:
	scripts/setup test
	cargo test --locked

lint:
	scripts/setup lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck scripts/setup .ci/run
