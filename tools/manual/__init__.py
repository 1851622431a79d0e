"""The parts of the manual that are made from the tables: the reference and the schema."""
