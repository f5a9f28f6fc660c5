"""Stands where an optimizer would, and records the gradients that arrive during backward."""

import torch


class Receiver:
    """Takes each gradient in a post-accumulate hook, and frees it as such optimizers do."""

    def __init__(self, parameters, set_to_none=True):
        self._parameters = list(parameters)
        self._set_to_none = set_to_none
        self._gradients = {}
        for parameter in self._parameters:
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self._receive)

    def _receive(self, parameter):
        self._gradients[parameter] = parameter.grad.clone()
        if self._set_to_none:
            parameter.grad = None
        else:
            parameter.grad.zero_()

    def take(self):
        """Returns the gradients since the last call, in the parameters' order."""
        gradients, self._gradients = self._gradients, {}
        return [gradients[each] for each in self._parameters if each in gradients]


def backward_with(parameters, gradients):
    """Gives each parameter exactly that gradient. The last parameter's gradient arrives first."""
    outputs = [parameter * 1 for parameter in parameters]
    torch.autograd.backward(outputs, list(gradients))


def flat(tensors):
    return torch.cat([tensor.detach().cpu().flatten().double() for tensor in tensors])


def cosine(tensors, others):
    return torch.cosine_similarity(flat(tensors), flat(others), dim=0).item()
