# DESK's Taurus II text files. A bag made by `kv-gesture convert` needs no profile.
length_unit: um
axes: [x, -y, -z]
jaw: {closed: 30, open: 100}
