"""The one-screen syntax summary that the help shows."""

SYNTAX = """\
Columns     ActiveMask (any case, spaces left out) or $("Active Mask"); # Warps is NumWarps
Values      42  0x2a  0b101010  1.5e-3  -inf  nan  "text"  'text'  true  false  null  (1,2,0)
Compare     ==  !=  <  <=  >  >=  in (a, b)  not in (a, b)
Combine     &&  ||  !  and  or  not  ( )
Calculate   + - * / % & | ^ ~ << >> with C's precedence, and popcount(mask)
Floats      isnan(x)  isinf(x)  isfinite(x)  abs(x)
Text        .StartsWith("a")  .Contains("a")  .EndsWith("a")  .Matches("regex")
Triples     blockIdx.x > 3    blockIdx == (1,2,0)
Lanes       Lanes.Contains("Exited")    Lanes.Count("Active") < 4    Lanes[0] == "Barrier"

A comparison with an unavailable cell (?) is undecided, under ! too, and does not match.
unavailable(Line) finds those rows."""
