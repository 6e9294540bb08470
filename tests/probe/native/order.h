struct order {
    char name[12];
    int price;
    const struct order *previous;
    long parts[4];
};
