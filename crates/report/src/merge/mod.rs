//! Several recordings as one, such as the ranks of a cluster job.
