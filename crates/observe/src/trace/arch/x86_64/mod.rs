pub mod convention;
pub mod instructions;
