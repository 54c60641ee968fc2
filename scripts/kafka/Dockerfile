# Apache Kafka's tools, for the `tools` profile of docker-compose.yml. The context is scripts/.
FROM maven:3.9-eclipse-temurin-21
COPY kafka-tools /scripts/
COPY kafka /scripts/kafka
RUN /scripts/kafka-tools /opt/kafka
ENV PATH=/opt/kafka/bin:$PATH
USER 10001:10001
ENTRYPOINT []
CMD ["bash"]
