"""Downloads the latest data of genai-prices."""

import httpx2
from genai_prices import UpdatePrices
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.config.prices.converting import convert
from modelyard.config.prices.table import refreshed_file


def refresh_table(url: str | None) -> int:
    """Returns how many models the table now has. On UserError, the table is as it was."""
    url = url or DEFAULT_UPDATE_URL
    not_prices = UserError(f"{url} does not hold the data of genai-prices. Check it, or upgrade modelyard.")
    try:
        snapshot = UpdatePrices(url=url).fetch()
        count = sum(len(each.models) for each in snapshot.providers) if snapshot else 0
        table = convert(snapshot) if snapshot else b""
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"{url} cannot be fetched: {reason}. Try again, or name a mirror with --url."
        ) from None
    except Exception as error:  # genai-prices has no one error for data that it cannot read
        raise not_prices from error
    if not count:
        raise not_prices
    write_atomically(refreshed_file(), table)
    return count
