"""Headless Chromium, kept from every host but this one."""

import os
import subprocess
import tempfile


def rendered(url, *flags):
    """The page's markup once its scripts have run and its first requests are answered."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            "chromium",
            "--headless",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),  # or it refuses to start
            "--no-proxy-server",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile}",
            "--virtual-time-budget=2500",
            "--dump-dom",
            *flags,
            str(url),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
