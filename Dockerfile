ARG RUST_IMAGE=rust:1.95-bookworm

FROM $RUST_IMAGE AS build
WORKDIR /source
COPY . .
# Naming the target keeps +crt-static away from procedural macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static" \
       cargo build --release --locked -p highwater --target "$target" \
    && mkdir -p /out/data \
    && cp "target/$target/release/highwater" /out/

# The compose tests run this stage as it is, after a `build` stage that holds a local binary.
FROM scratch AS highwater
COPY --from=build /out/highwater /usr/local/bin/highwater
COPY --from=build --chown=10001:10001 /out/data /var/lib/highwater
USER 10001:10001
ENV KAFKA_LOG_DIRS=/var/lib/highwater
VOLUME /var/lib/highwater
EXPOSE 9092
ENTRYPOINT ["/usr/local/bin/highwater"]
CMD ["server"]
