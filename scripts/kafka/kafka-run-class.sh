#!/usr/bin/env bash
# Usage: kafka-run-class.sh short|long|server CLASS [ARGUMENT...]
#
# Runs a class from the jars beside this directory. The first word tunes the JVM: `short` for a
# quick start, `long` for peak speed, and `server` as Apache Kafka ships its broker.
# KAFKA_HEAP_OPTS, KAFKA_JVM_PERFORMANCE_OPTS and KAFKA_OPTS work as they do in Apache Kafka.
set -euo pipefail

home=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
kind=$1
shift

heap=-Xmx512M
level=warn
case $kind in
short)
  # The JVM ignores a class archive that does not suit it, and must not say so on stdout.
  tuning=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData
    "-XX:SharedArchiveFile=$home/classes.jsa" -Xlog:disable)
  ;;
long | server)
  tuning=(-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35
    -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15)
  ;;
*)
  echo "kafka-run-class.sh: expected short, long or server, not '$kind'" >&2
  exit 2
  ;;
esac
if [[ $kind == server ]]; then
  heap="-Xms1G -Xmx1G"
  level=info
fi
if [[ -n ${KAFKA_JVM_PERFORMANCE_OPTS:-} ]]; then
  read -ra tuning <<<"$KAFKA_JVM_PERFORMANCE_OPTS"
fi
read -ra options <<<"${KAFKA_HEAP_OPTS:-$heap} ${KAFKA_OPTS:-}"

jars=("$home"/libs/*.jar)
classpath=$(IFS=: && echo "${jars[*]}")

exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" "${tuning[@]}" \
  "-Dorg.slf4j.simpleLogger.defaultLogLevel=$level" \
  -Dorg.slf4j.simpleLogger.showDateTime=true \
  -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
  -Dorg.slf4j.simpleLogger.showThreadName=false \
  -Dorg.slf4j.simpleLogger.showShortLogName=true \
  -Djava.awt.headless=true "${options[@]}" -cp "$classpath" "$@"
