"""Options that xcad-bench's commands share."""

from typing import Annotated, Literal

import typer

DataSetOption = Annotated[
    str | None, typer.Option(help="A data set, folder or CSV file in --data. Default: the model's first.")
]
SplitOption = Annotated[Literal["val", "test"], typer.Option(help="Choose on val; test is for reporting.")]
LimitOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use a fixed class-stratified draw of this many images a split.")
]
