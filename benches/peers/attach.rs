pub fn run(_: &mut crate::measure::Bench) -> anyhow::Result<()> {
    Ok(())
}
