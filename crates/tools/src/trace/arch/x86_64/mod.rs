pub mod convention;
pub mod instructions;
pub mod results;
