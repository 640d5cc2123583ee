"""Statistics as short vectorised functions of the state. NaN stands for null throughout."""
