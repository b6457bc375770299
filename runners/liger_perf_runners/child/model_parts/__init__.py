"""Finds by experiment which parts of a model Liger's ops can take over."""
