from functools import partial

from gepass.backends import catalog
from gepass.lang import program

load_program = partial(program.load_program, catalog=catalog)
