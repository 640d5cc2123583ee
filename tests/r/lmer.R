# lme4's predictions of each group's line in the penguins. From this folder:
#   python -c "import pandas as pd; print(pd.read_parquet('../../data/penguins.parquet').to_csv())" |
#     Rscript lmer.R
suppressMessages(library(lme4))
penguins <- read.csv(file("stdin"), na.strings = "")
penguins <- penguins[complete.cases(penguins[c("sex", "body_mass_g", "flipper_length_mm")]), ]
penguins <- transform(
  penguins, g = paste(species, sex, year), x = (flipper_length_mm - 200) / 10, y = body_mass_g / 1000
)
both <- coef(lmer(y ~ x + (x | g), penguins))$g
slopes <- coef(lmer(y ~ 0 + g + x + (0 + x | g), penguins))$g
write.csv(
  data.frame(g = rownames(both), intercept = both[[1]], slope = both$x, slope_alone = slopes$x),
  "lmer.csv", row.names = FALSE
)
