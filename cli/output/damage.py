"""What `verify` has found."""

from ...storage import Damaged


def print_damage(found: list[Damaged], left: list[Damaged], tried: bool) -> None:
    remaining = {damage.key for damage in left}
    for damage in found:
        if damage.key not in remaining:
            print(f"repaired: {damage.key}")
    for damage in left:
        print(
            f"{'not repaired' if tried else 'damaged'}: {damage.key} {damage.problem}. {damage.remedy}".rstrip()
        )
    if not left:
        print("The store is sound: every checksum holds, and all finished work is covered once.")
    elif not tried:
        print("Add --repair to mend what can be mended.")
    elif any(damage.key.startswith("records/") for damage in left):
        print(
            "Records are repaired only from sound inputs, by a kind of device that gives the original bits."
        )
