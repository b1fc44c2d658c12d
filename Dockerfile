# docs/deploying.md says how to build and run this.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY crates crates
COPY migrations migrations
COPY src src
# Cargo wants to find every target that the manifest names.
COPY benches benches
COPY tests/it/main.rs tests/it/
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release && cp target/release/aplomb /aplomb

FROM docker.io/library/debian:bookworm-slim
# git runs credential helpers, curl health checks, and tzdata is for the time zones of windows.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git libssl3 tini tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 aplomb \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/aplomb --shell /usr/sbin/nologin aplomb \
    && install --directory --owner aplomb --group aplomb --mode 0700 /var/lib/aplomb
COPY --from=build /aplomb /usr/local/bin/aplomb

# A number, so that Kubernetes can see that it is not root.
USER 10001:10001
ENV HOME=/var/lib/aplomb
WORKDIR /var/lib/aplomb
VOLUME /var/lib/aplomb
EXPOSE 7373

# tini reaps what provisioners leave behind. It passes a signal to the daemon alone, so providers can finish.
ENTRYPOINT ["/usr/bin/tini", "--", "aplomb"]
CMD ["serve", "--config=/etc/aplomb/aplomb.toml", "--listen=0.0.0.0:7373"]
