"""Reads what --prometheus wrote."""

from prometheus_client.parser import text_string_to_metric_families


def samples(path, name=None):
    families = text_string_to_metric_families(path.read_text())
    return [sample for family in families for sample in family.samples if name in (None, sample.name)]


def by_label(path, name, label, **others):
    found = (sample for sample in samples(path, f"ccbench_{name}") if others.items() <= sample.labels.items())
    return {sample.labels[label]: sample.value for sample in found}


def verdict(path):
    (word,) = (word for word, value in by_label(path, "verdict", "verdict").items() if value)
    return word


def has_figures(path):
    return any("statistic" in sample.labels for sample in samples(path))
