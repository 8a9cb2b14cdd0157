"""Tasks and banks: the only home of threads, processes and Dask."""
