"""Implements `lastword eval`, which measures how well a model keeps the delivery contract."""
