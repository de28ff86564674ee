conversations:
  - name: Tide
    tools: [high_tide]
    messages:
      - When is high tide at Oban?
  - name: Berth
    tools: [book_berth]
    messages:
      - Book berth 4 at Wick for 2 nights.
      - Thank you, that is all.
