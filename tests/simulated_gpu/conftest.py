from tests.simulated_gpu import DRIVER, switch_on

if DRIVER.exists():  # now, since Triton decides at its import whether to interpret
    switch_on()
