# leveret needs io_uring, which Docker's default seccomp profile denies. docs/install.md has the options to run it with.

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip target/release/leveret

FROM debian:trixie-slim
RUN useradd --system --uid 999 --user-group --home-dir /var/lib/leveret leveret \
    && install -d -m 700 -o leveret -g leveret /var/lib/leveret
COPY --from=build /src/target/release/leveret /usr/local/bin/leveret
USER 999:999
ENV LEVERET_DATA_DIR=/var/lib/leveret \
    LEVERET_AMQP=0.0.0.0:5672 \
    LEVERET_HTTP=0.0.0.0:15672 \
    LEVERET_METRICS=0.0.0.0:15692
VOLUME /var/lib/leveret
EXPOSE 5672 15672 15692
HEALTHCHECK --interval=10s --start-period=60s CMD ["leveret", "ctl", "--timeout", "5", "ping"]
ENTRYPOINT ["leveret"]
CMD ["serve"]
