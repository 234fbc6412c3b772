"""Sentences, tables and figures for pages and reports. Nothing here fits a model."""
