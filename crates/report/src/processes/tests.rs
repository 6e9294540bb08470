//! The views, on recordings made up for the purpose.
