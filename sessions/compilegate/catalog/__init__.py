"""The tables of configs and suites, and the plans made from them."""
