"""A training loop whose data loader has one worker that never returns."""

import time

import torch


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if index == 9:
            time.sleep(1000)
        return torch.ones(4)


total = torch.zeros(4, device="cuda")
for batch in torch.utils.data.DataLoader(Samples(), num_workers=3, multiprocessing_context="fork"):
    total += batch[0].cuda()
