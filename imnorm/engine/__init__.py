"""Plans a job, runs its passes over the thread pool or a cluster, and reports progress."""
