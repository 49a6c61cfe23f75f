"""A log dir without write permission, which only a user without root's powers can meet."""

import os

from brokers import Corelog
from conftest import only_corelog, prepared
from programs import run

WITHOUT_ROOT_S_POWER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@only_corelog
def test_an_unwritable_log_dir_is_refused_with_its_cure() -> None:
    with prepared(Corelog) as broker:
        broker.start()
        broker.stop()
        wrapper = WITHOUT_ROOT_S_POWER if os.geteuid() == 0 else []
        for path in [broker.data, broker.data / "corelog", broker.data / "corelog/metadata"]:
            path.chmod(0o555)
            refused = run(*wrapper, *broker.command(), check=False, timeout=60)
            path.chmod(0o755)
            assert refused.returncode == 1
            assert f'"{path}": Permission denied' in refused.stderr
            assert "permissions" in refused.stderr
