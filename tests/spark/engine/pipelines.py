"""Declared pipelines, with engine="spark" wherever that is possible."""

from dataclasses import replace

from lakehouse_assets.model.pipeline import gather


def on_spark(*declared):
    copies = {}
    for dataset in gather(*declared):
        inputs = tuple(copies[each.name] for each in dataset.inputs)
        engine = "spark" if dataset.function else dataset.engine
        copies[dataset.name] = replace(dataset, inputs=inputs, engine=engine)
    return list(copies.values())
