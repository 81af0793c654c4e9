import pytest

from reconciler.features.hetzner.drift import images
from reconciler.features.hetzner.kinds.specs import ImageSelector
from tests.features.hetzner.builders import image, node_class

SYSTEM = image(1, "Ubuntu 24.04", age=99, type="system")
BACKUP = image(2, "backup of an Ubuntu server")


@pytest.mark.parametrize(
    ("version", "description", "expected"),
    [
        ("v1.9.1", "Talos v1.9.10", False),
        ("v1.9.1", "Talos v1.9.1", True),
        ("v1.9.1", "Talos v1.9.1-rc", True),
        ("v1.9.1", "Talos v1.9.10, built from v1.9.1", True),
        ("v1.9", "Talos v1.9.10", True),
        ("v1.", "Talos v1.9.10", True),
        ("v1.9", "Talos v1x9", False),
    ],
)
def test_a_version_does_not_match_where_a_digit_follows(version, description, expected):
    assert (
        images.matches(image(1, description), ImageSelector("talos", version), "amd64") is expected
    )


@pytest.mark.parametrize(
    ("listed", "recorded", "running", "expected"),
    [
        ([SYSTEM], None, (), 1),
        ([SYSTEM, BACKUP], None, (), 2),
        ([SYSTEM, BACKUP], 1, (), 1),
        ([SYSTEM, BACKUP], None, (1,), 1),
    ],
)
def test_hetzners_own_ubuntu_stays_where_it_is_in_use(listed, recorded, running, expected):
    matching = [each for each in listed if images.matches(each, ImageSelector("ubuntu"), "amd64")]
    assert images.resolve(matching, recorded, running) == expected


def test_a_selector_with_labels_takes_no_system_image():
    assert images.types(ImageSelector("ubuntu", selector={"a": "b"})) == ("snapshot",)


def test_both_spellings_of_an_architecture_read_the_same():
    assert node_class({"x86": 1, "arm": 2}).images == {"amd64": 1, "arm64": 2}
