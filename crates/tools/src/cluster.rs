//! Where in a cluster job this informer runs.

/// The variables in which Open MPI, MPICH, PMIx and Slurm give a process its rank. MPI's come first, since `mpirun`
/// inside a Slurm allocation gives all of a node's ranks one `SLURM_PROCID`.
pub const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

pub fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

pub fn host() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim_end().to_owned())
}
