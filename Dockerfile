# Two images:
#
#   docker build --tag highwater .                                 the binary alone
#   docker build --tag highwater:with-tools --target with-tools .  with a shell and Kafka's tools

ARG RUST_IMAGE=rust:1.95-bookworm
ARG MAVEN_IMAGE=maven:3.9-eclipse-temurin-21
ARG JAVA_IMAGE=eclipse-temurin:21-jre

# Most tests replace this stage with one that holds a local binary. scripts/check-image-build runs it.
FROM $RUST_IMAGE AS build
WORKDIR /source
COPY . .
# Naming the target keeps +crt-static away from procedural macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static" \
       cargo build --release --locked -p highwater --target "$target" \
    && mkdir -p /out/data \
    && cp "target/$target/release/highwater" /out/
RUN mkdir /out/root && mkdir -m 1777 /out/root/tmp

FROM scratch AS highwater
COPY --from=build /out/root /
COPY --from=build /out/highwater /usr/local/bin/highwater
COPY --from=build --chown=10001:10001 /out/data /var/lib/highwater
# Where compose files that were written for other images mount their volumes.
COPY --from=build --chown=10001:10001 /out/data /var/lib/kafka/data
COPY --from=build --chown=10001:10001 /out/data /bitnami/kafka/data
USER 10001:10001
# /dev/shm can be written by any user, even in a container that is read-only.
ENV KAFKA_LOG_DIRS=/var/lib/highwater HIGHWATER_ADDRESS_FILE=/dev/shm/highwater.addresses
VOLUME /var/lib/highwater
EXPOSE 9092
ENTRYPOINT ["/usr/local/bin/highwater"]
CMD ["server"]

FROM $MAVEN_IMAGE AS kafka
COPY scripts/kafka-tools /scripts/
COPY scripts/kafka /scripts/kafka
# Nobody is to start Apache Kafka's own server here by mistake.
RUN /scripts/kafka-tools /opt/kafka && rm /opt/kafka/bin/kafka-server-start.sh

FROM $JAVA_IMAGE AS with-tools
COPY --from=kafka /opt/kafka /opt/kafka
COPY scripts/kafka/start-node.sh /etc/kafka/docker/run
COPY --from=build /out/highwater /usr/local/bin/highwater
COPY --from=build --chown=10001:10001 /out/data /var/lib/highwater
COPY --from=build --chown=10001:10001 /out/data /var/lib/kafka/data
COPY --from=build --chown=10001:10001 /out/data /bitnami/kafka/data
USER 10001:10001
ENV KAFKA_LOG_DIRS=/var/lib/highwater HIGHWATER_ADDRESS_FILE=/dev/shm/highwater.addresses
ENV PATH=/opt/kafka/bin:/usr/local/bin:$PATH
VOLUME /var/lib/highwater
EXPOSE 9092
ENTRYPOINT []
CMD ["/etc/kafka/docker/run"]

# The last stage is the default.
FROM highwater
