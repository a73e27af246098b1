"""Where results are kept between builds, by key."""
