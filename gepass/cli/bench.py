import click

command = click.Command("bench")
