"""A plug-in engine with a memory of its own."""

import numpy as np

import gepass


class OnCard:
    def __init__(self, array):
        self.array, self.shape, self.nbytes = array, array.shape, array.nbytes


class Card(gepass.Device):
    def upload(self, array):
        return OnCard(array.copy())

    def download(self, value):
        return value.array.copy()

    def allocate(self, shape, dtype):
        return OnCard(np.empty(shape, dtype))


CARD = Card()


class CardEngine(gepass.Engine):
    def ops(self):
        return [gepass.OpInfo("Add", dtypes=("float32",))]

    def supports(self, node):
        return gepass.Support(node.op == "Add", "it only adds")

    def memory_device(self):
        return CARD

    def compile(self, kernel, bin):
        return Addition()


class Addition(gepass.Task):
    def launch(self, feeds):
        return [OnCard(feeds[0].array + feeds[1].array)]
