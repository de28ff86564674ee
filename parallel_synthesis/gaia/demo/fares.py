fare = 7
for stop in range(1, 12):
    fare = (fare * 5 + stop) % 1009
print(fare)
