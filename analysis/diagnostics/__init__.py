"""Checks that take fitted models and return small frozen results."""
