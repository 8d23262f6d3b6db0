# The gestures of JIGSAWS's three tasks, under the codes that its transcriptions use.
name: jigsaws
gestures: [none, G1, G2, G3, G4, G5, G6, G7, G8, G9, G10, G11, G12, G13, G14, G15]
