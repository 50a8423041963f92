import pytest

from webhookd.proxies import proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.1.2.3:6443", "a.example, 10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("[fd00::1]", "fd00::/8", True),
        ("10.1.2.3:6443", "10.1.2.3:6443", True),
        ("10.1.2.3:6443", "10.1.2.3:443", False),
        ("api.example.com", "EXAMPLE.com", True),
        ("example.com", ".example.com", False),
        ("api.example.com", "*.example.com", True),
        ("notexample.com", "example.com", False),
        ("api.example.com", "*", True),
        ("api.example.com", ",", False),
        ("localhost", "", True),
        ("127.0.0.9", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, direct):
    proxy = proxy_for(f"https://{server}", {"HTTPS_PROXY": "proxy:3128", "https_proxy": "other", "no_proxy": no_proxy})
    assert proxy == (None if direct else "http://proxy:3128")
