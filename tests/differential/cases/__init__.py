"""The requests. Importing a module registers its cases."""

from differential.cases import cluster, configs, fetch, groups, offsets, outage, produce, topics

__all__ = ["cluster", "configs", "fetch", "groups", "offsets", "outage", "produce", "topics"]
