"""Tasks and banks: the only home of seeding, threads, processes and Dask."""
