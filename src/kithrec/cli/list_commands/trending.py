"""The `trending` command."""

from kithrec.cli.flags import CustomModelClass, ForUser, ModelFile, OutputFlags, StoreAddress
from kithrec.cli.store_flags import load_recommender
from kithrec.cli.terminal import write_output
from kithrec.recommender.requests import ListOptions


def trending(
    model_file: ModelFile,
    *,
    user: ForUser = None,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: ListOptions,
    output_flags: OutputFlags,
) -> None:
    """List the items with the most recent likes."""
    output_flags.prepare_request(options, model_file)
    model = load_recommender(model_file, model_class, store, mapped=True)
    write_output([model.trending(user=user, **options)], output_flags.output)
