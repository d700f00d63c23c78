from kvtrack_tools import options


def command(config: options.Config) -> None:
    """Check a site file and its plan, and print every value that the service would use."""
    import yaml

    from kvtrack.motion.settings import BUILT_IN_METHODS
    from kvtrack_tools.site import load_site

    site = load_site(config)
    if site.config.motion.method not in BUILT_IN_METHODS:
        from kvtrack.motion.methods import depth_method

        depth_method(site.config.motion)
    effective = site.config.model_dump(mode="json") | {
        "gate": site.config.gate_for(site.plan).model_dump(mode="json"),
        "outputs": [output.model_dump(mode="json") for output in site.outputs],
        "control_socket": str(site.config.socket_path),
    }
    sources = {key: source for key in ("imager", "portal", "breathing") if (source := getattr(site, key))}
    for key, source in sources.items():
        effective[key] = source.model_dump(mode="json", exclude={"source"}, exclude_none=True)
    order = ("mode", *sources, "plan", "gate", "markers", "motion", "timing", "outputs", "record", "control_socket")
    print(f"# {config} is valid.")
    if site.plan:
        whose = "the plan's own" if site.plan.gate else "the site's"
        print(f"# The plan has {len(site.plan.markers)} markers. The gate below is {whose}.")
    text = yaml.safe_dump({key: effective[key] for key in order}, sort_keys=False, default_flow_style=None, width=120)
    print(text, end="")
