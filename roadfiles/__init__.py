"""Road files and crash records as two plain tables, `links` and `rows`, with an account of everything left out.

`roadfiles.read.read_roads` is the way in. Nothing is imported here, so that reading settings does not wait for pandas.
"""
