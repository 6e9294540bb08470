use crate::measure::Bench;

pub fn run(_: &mut Bench) -> anyhow::Result<()> {
    Ok(())
}
