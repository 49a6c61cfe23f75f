# From the repository's root: docker build --file packaging/Dockerfile --tag corelog .
# To run it, give Docker packaging/seccomp.json: its default profile blocks io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
COPY loadgen loadgen
RUN cargo build --release --locked --workspace

FROM debian:bookworm-slim
# curl is for health checks. The user's id is that of Kafka's images, so a folder made for them can be written.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group appuser \
    && install -d -o appuser -g root -m 0775 /var/lib/kafka/data
COPY --from=build /source/target/release/corelog /source/target/release/corelog-loadgen /usr/local/bin/
# Not in /etc/corelog, where a mounted folder of settings would hide them.
COPY packaging/image/ /opt/corelog/

USER 1000
VOLUME /var/lib/kafka/data
WORKDIR /var/lib/kafka/data
EXPOSE 9092
ENTRYPOINT ["/opt/corelog/entrypoint"]
CMD ["serve"]
