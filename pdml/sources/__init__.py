"""Finding a data set's images: in folders, tables, archives and the benchmarks."""
